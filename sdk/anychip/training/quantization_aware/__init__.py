"""Fine-tuning a float torch model with its weights and activations rounded as an FPGA has them."""
