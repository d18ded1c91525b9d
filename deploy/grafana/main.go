// Grafana writes the dashboards into the current folder.
package main

//go:generate go run .

import (
	"encoding/json"
	"fmt"
	"os"
)

func main() {
	for file, b := range map[string]board{"blocked-flows.json": blockedFlows, "health.json": health} {
		if err := write(file, b); err != nil {
			fmt.Fprintln(os.Stderr, "grafana:", err)
			os.Exit(1)
		}
	}
}

func write(file string, b board) error {
	built, err := b.build()
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(built, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(content, '\n'), 0o644)
}
