"""The coverage criteria of DeepXplore and DeepGauge."""
