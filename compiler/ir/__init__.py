"""The tensor IR: its nodes, its operations, and how to build, print and verify it."""
