"""The back ends for Keras, SavedModels and checkpoints, and the passes that they share."""
