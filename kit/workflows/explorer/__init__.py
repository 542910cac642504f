"""Live panels for a notebook: one for finished runs, and one for questions."""
