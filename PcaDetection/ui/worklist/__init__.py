"""The worklist section of the panel."""
