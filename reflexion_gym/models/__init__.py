"""Language models: providers, retries, prices and metering."""
