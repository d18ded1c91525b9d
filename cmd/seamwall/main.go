// Seamwall guards what a sandbox can reach, and what it leaves behind to be run.
package main

import (
	"os"

	"github.com/seamwall/seamwall/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
