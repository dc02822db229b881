"""The results of one directory: their list, who has each open, and their deletion."""
