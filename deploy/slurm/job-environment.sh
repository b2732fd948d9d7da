# What mine.sbatch needs of your shell. Settings go in a tercet.toml beside it.
# module load openmpi
source "$HOME/tercet/.venv/bin/activate"
# export TERCET_SASL_PASSWORD_FILE="$HOME/.config/tercet/password"
