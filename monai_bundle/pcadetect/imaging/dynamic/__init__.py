"""Dynamic contrast enhancement (DCE): finding and reading the series, its movement and its curves."""
