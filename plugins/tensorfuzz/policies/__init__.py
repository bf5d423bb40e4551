"""What the engine leaves open around a search. A preset names these plugins."""
