"""What the configs need to be a standard MONAI bundle: its entry points, dataset and transforms."""
