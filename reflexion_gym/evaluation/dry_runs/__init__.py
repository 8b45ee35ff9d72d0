"""What a run would do, cost and be able to show, before anything is paid."""
