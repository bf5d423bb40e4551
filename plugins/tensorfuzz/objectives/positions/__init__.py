"""The checks that some positions along an axis do not change the results at others."""
