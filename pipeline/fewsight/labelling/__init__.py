"""`fewsight label`: a page on which a person and a model label a pile together."""
