"""What only the built-in back ends share, most of it for Transformers. See also tensorfuzz.sdk."""
