"""General helpers, which know nothing of unlearning."""
