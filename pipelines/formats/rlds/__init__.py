"""This package reads and writes RLDS datasets, as TensorFlow Datasets (TFDS) stores them."""
