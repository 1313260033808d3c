# A small CNN with an RBF head, beside the same CNN with a linear head:
#   python examples/fashion_mnist.py --config configs/fashion_mnist.yaml --data.folder FOLDER
seed_everything: 0
linear_learning_rate: 0.01
data:
  n_unseen: 0 # classes that are left out of training
  batch_size: 128
model:
  task: classification
  backbone:
    class_path: __main__.CNN
  in_features: 64
  n_centers: 64
  widths: center
  projection: false
  learning_rate: 0.01
  backbone_learning_rate: 0.01
trainer:
  devices: 1
  max_epochs: 4
  logger: false
  enable_checkpointing: false
  enable_model_summary: false
