from gpuspawner.cli import main

main(prog_name="gpuspawner")
