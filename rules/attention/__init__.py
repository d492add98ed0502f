"""Attention: reading its spelt-out forms and their masks, and writing it in the form that runs best."""
