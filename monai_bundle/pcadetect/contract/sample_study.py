"""The lesions of the sample study, which a viewer's tutorial and self-test read."""

LESION_CENTRES = ((14.0, 14.5, -1.5), (-11.0, 15.0, -7.5), (7.0, -8.0, 7.5), (-17.0, 10.0, 7.5))
"""LPS: the left and right peripheral zone, the left transition zone, and the right base."""
