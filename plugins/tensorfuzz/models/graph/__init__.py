"""What the TensorFlow back ends share. Importing a module in here imports TensorFlow."""
