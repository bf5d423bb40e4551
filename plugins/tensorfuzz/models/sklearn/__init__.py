"""The back end for scikit-learn."""
