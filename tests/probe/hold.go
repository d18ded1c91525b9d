package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// hold keeps one flow to an echo open, and goes on making new ones, allowed and not, until a file exists.
func hold(allowed, denied, until string) error {
	const patience = 20 * time.Second
	open, err := net.DialTimeout("tcp", allowed, patience)
	if err != nil {
		return err
	}
	fmt.Println("holding")
	for round := 1; round < 20_000; round++ {
		fresh, err := net.DialTimeout("tcp", allowed, patience)
		if err != nil {
			return err
		}
		for _, conn := range []net.Conn{open, fresh} {
			_, sent := conn.Write([]byte{0})
			late := conn.SetDeadline(time.Now().Add(patience))
			_, received := conn.Read(make([]byte, 1))
			err = errors.Join(err, sent, late, received)
		}
		if _, refused := net.DialTimeout("tcp", denied, patience); refused == nil {
			err = errors.New("the denied address was reached")
		}
		if err := errors.Join(err, fresh.Close()); err != nil {
			return err
		}
		if _, err := os.Stat(until); err == nil {
			fmt.Println("held for", round, "rounds")
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return errors.New("nobody said to stop")
}
