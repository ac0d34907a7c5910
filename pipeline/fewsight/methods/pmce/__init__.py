"""PMCE: class names and captions refine prototypes. Equation numbers are the paper's."""
