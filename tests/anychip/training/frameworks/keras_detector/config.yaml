model:
  function: detector:network
  input_shape: (192, 256, 3)

dataset:
  format: voc
  class_names: [Platelets, RBC, WBC]

preprocessing:
  rescaling: {scale: 1/127.5, offset: -1}
  resizing: {aspect_ratio: fit, interpolation: bilinear}
  color_mode: rgb

data_augmentation:
  random_periodic_resizing:
    period: 5
    image_sizes: [(224, 168), (256, 192), (288, 216)]
  random_flip: {mode: horizontal_and_vertical, change_rate: 0.75}

training:
  seed: 1
  epochs: 80
  batch_size: 8
  loss: detector:loss
  optimizer:
    AdamW: {weight_decay: 0.05}
  callbacks:
    LRWarmupCosineDecay:
      {initial_lr: 5e-4, warmup_steps: 3, max_lr: 3e-3, hold_steps: 0, decay_steps: 77, end_lr: 1e-5}
    ModelCheckpoint: {monitor: val_map}

postprocessing:
  detect: detector:boxes
  confidence_thresh: 0.05
  NMS_thresh: 0.5
  IoU_eval_thresh: 0.5
  max_detection_boxes: 100
