from xce.worker.keeper.daemon import main

main()
