"""Many studies: finding them, analysing those that are missing, and summing them up."""
