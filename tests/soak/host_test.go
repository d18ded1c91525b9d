//go:build !guest

package soak

const inGuest = false
