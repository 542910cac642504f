"""What the kit returns. A result holds plain numbers and text, never a model.

No module here imports a view: see `kit.utils.display`.
"""
