# Trains the built-in detector to find blood cells, then compiles it and scores the bundle:
#
#   git clone https://github.com/Shenggan/BCCD_Dataset
#   anychip train examples/bccd/config.yaml --dataset BCCD_Dataset/BCCD --backend ascend-sim
#
# BCCD (MIT) has 364 photos, labelled by cosmicad and akshaylamba and reorganised by shenggan.

model:
  name: detector
dataset:
  path: BCCD_Dataset/BCCD
