"""Recipes: their schema, loading and writing."""
