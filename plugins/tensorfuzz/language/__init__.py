"""The objectives for language models. docs/language-models.md says what they check."""
