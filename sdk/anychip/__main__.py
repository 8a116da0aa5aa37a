from anychip.cli import main

main(prog_name="anychip")
