"""Paper-specific measurements and summaries for the notebooks. They are not part of the public API."""
