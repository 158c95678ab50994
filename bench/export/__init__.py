"""Makes the models of the zoo and their sample inputs. Only this package needs torch."""
