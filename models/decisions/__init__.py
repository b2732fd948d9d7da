"""The weighted rule: small networks read the context, and a logistic blend weighs them against the DTW evidence."""
