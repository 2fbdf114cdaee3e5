"""The figure of a workflow for a paper: its steps, where they lie on the page, and the files."""
