"""Why the paper's accuracies never stand beside ours. docs/cose.md has the evidence."""

NOT_COMPARABLE = (
    "the code of its paper lists queries class by class, an order that its network can read"
)
