"""Many replicates at once: batches and ensembles."""
