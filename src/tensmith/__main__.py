from tensmith.cli.main import main

main(prog_name="tensmith")
