"""CoSeLearner and CoSeDistiller. Equation numbers are the paper's."""
