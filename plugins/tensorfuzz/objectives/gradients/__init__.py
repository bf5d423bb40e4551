"""The objective `gradient_check`, which is written once for every framework."""
