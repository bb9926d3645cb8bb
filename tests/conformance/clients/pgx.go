// A pgxpool, driven over standard input: see remote.py. Arguments: host, port, database, user, and then any of
// max_size=N, min_size=N and acquire_timeout=MILLISECONDS.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	pool    *pgxpool.Pool
	held    sync.Map
	dsn     string
	timeout = 24 * time.Hour
)

func main() {
	dsn = fmt.Sprintf("sslmode=disable host=%s port=%s dbname=%s user=%s", os.Args[1], os.Args[2], os.Args[3], os.Args[4])
	for _, setting := range os.Args[5:] {
		switch name, value, _ := strings.Cut(setting, "="); name {
		case "max_size":
			dsn += " pool_max_conns=" + value
		case "min_size":
			dsn += " pool_min_conns=" + value
		case "acquire_timeout":
			timeout, _ = time.ParseDuration(value + "ms")
		default:
			panic(setting)
		}
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		go func(words []string) {
			if answer, err := obey(words); err != nil {
				fmt.Printf("%s\terror\t%s\n", words[0], strings.Join(strings.Fields(err.Error()), " "))
			} else {
				fmt.Printf("%s\tok\t%s\n", words[0], answer)
			}
		}(strings.Split(input.Text(), "\t"))
	}
}

func obey(words []string) (answer string, err error) {
	background := context.Background()
	switch words[1] {
	case "open":
		pool, err = pgxpool.New(background, dsn)
	case "acquire":
		limited, cancel := context.WithTimeout(background, timeout)
		defer cancel()
		var conn *pgxpool.Conn
		if conn, err = pool.Acquire(limited); err == nil {
			held.Store(words[0], conn)
		}
	case "release":
		conn, _ := held.LoadAndDelete(words[0])
		conn.(*pgxpool.Conn).Release()
	case "query":
		conn, _ := held.Load(words[0])
		seconds, _ := strconv.ParseFloat(words[3], 64)
		var ran int
		var took float64
		err = conn.(*pgxpool.Conn).QueryRow(background, words[2], seconds).Scan(&ran, nil, &took)
		answer = fmt.Sprintf("%d\t%f", ran, took)
	default:
		panic(words[1])
	}
	return answer, err
}
