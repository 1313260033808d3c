# A table of your own, on the CPU:
#   python scripts/train.py --config configs/table.yaml --data.table houses.csv --data.target price
output: model.rbf
data:
  table: null
  target: null
  drop: []
  batch_size: 256
model:
  n_centers: 256 # at most the number of distinct training rows
  warp: 32
  weight_decay: 0.3 # 0 for a target without noise
  input_noise: 0.0 # 0.15 helps most classifiers
  loss: null # the task's own, or huber, mae, focal or hinge
  class_weight: null # or balanced
  metrics: [] # of torchmetrics, as in [MeanAbsoluteError] or [F1Score]
trainer:
  accelerator: cpu
  max_epochs: 100
  check_val_every_n_epoch: 5
  log_every_n_steps: 1
