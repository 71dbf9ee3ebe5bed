"""What is kept on disk: snapshots of pytrees, journals of evaluations, and the folders that hold a run's."""
