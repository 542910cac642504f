"""Builders of preference data: pairs, unpaired rows and final-token rows."""
