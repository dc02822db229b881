"""H&E slides: `nuclei` finds nuclear centres, and `histology` scores patches around them."""
