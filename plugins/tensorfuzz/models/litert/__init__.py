"""The back end for LiteRT."""
