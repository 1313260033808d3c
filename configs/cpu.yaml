# Handwritten digits on the CPU:
#   python scripts/train.py --config configs/cpu.yaml
output: digits.rbf
data:
  dataset: digits
model:
  n_centers: 128
  input_noise: 0.15
trainer:
  accelerator: cpu
  max_epochs: 60
  check_val_every_n_epoch: 10
  log_every_n_steps: 1
