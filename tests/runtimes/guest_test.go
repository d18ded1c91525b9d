//go:build guest

package runtimes

const inGuest = true
