"""Fitted results: the numbers of the layers below, under the user's own labels."""
