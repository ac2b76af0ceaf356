// Command outside checks a sidecar log or bundle with Go's own sumdb packages.
// It follows docs/reference/log-format.md and shares no code with sidecar.
//
//	outside log KEY STATE_DIR
//	outside bundle KEY FILE
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// follow opens a checkpoint, and returns its tree and the key that signs after it.
func follow(key string, text []byte) (tlog.Tree, string) {
	verifier := must(note.NewVerifier(key))
	lines := strings.Split(must(note.Open(text, note.VerifierList(verifier))).Text, "\n")
	if lines[0] != verifier.Name() {
		log.Fatalf("the checkpoint is of %s", lines[0])
	}
	for _, line := range lines[3:] {
		if words := strings.Fields(line); len(words) == 3 && words[0] == "handover" {
			key = words[2]
			must(note.Open(text, note.VerifierList(must(note.NewVerifier(key)))))
		}
	}
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}, key
}

func lines(path string) [][]byte {
	all := bytes.Split(must(os.ReadFile(path)), []byte("\n"))
	return all[:len(all)-1]
}

type record struct {
	Seq  int64
	Prev string
}

type hashes []tlog.Hash

func (stored hashes) ReadHashes(indexes []int64) (found []tlog.Hash, _ error) {
	for _, index := range indexes {
		found = append(found, stored[index])
	}
	return found, nil
}

func checkLog(key, state string) {
	var stored hashes
	var prev tlog.Hash
	var size int64
	for _, segment := range must(filepath.Glob(state + "/log/*.jsonl")) {
		for _, line := range lines(segment) {
			var fields record
			check(json.Unmarshal(line, &fields))
			if fields != (record{size, hex.EncodeToString(prev[:])}) {
				log.Fatalf("the chain breaks at record %d", size)
			}
			stored = append(stored, must(tlog.StoredHashes(size, line, stored))...)
			prev, size = tlog.RecordHash(line), size+1
		}
	}
	checkpoints := append(must(filepath.Glob(state+"/log/*.checkpoint")), state+"/log/checkpoint")
	for _, path := range checkpoints {
		var tree tlog.Tree
		tree, key = follow(key, must(os.ReadFile(path)))
		// Older releases of tlog give zeros for the empty tree, where RFC 6962 has the hash of nothing.
		if tree.N > 0 && tree.Hash != must(tlog.TreeHash(tree.N, stored)) {
			log.Fatalf("%s seals another tree", path)
		}
	}
	fmt.Printf("%d records, %d checkpoints\n", size, len(checkpoints))
}

func checkBundle(key, path string) {
	all := lines(path)
	var header struct {
		Checkpoint string
		Handovers  []string
	}
	check(json.Unmarshal(all[0], &header))
	size := must(strconv.ParseInt(strings.Split(header.Checkpoint, "\n")[1], 10, 64))
	for _, handover := range header.Handovers {
		if tree, next := follow(key, []byte(handover)); tree.N <= size {
			key = next
		}
	}
	tree, _ := follow(key, []byte(header.Checkpoint))
	for _, line := range all[1:] {
		var proven struct {
			Record string
			Proof  tlog.RecordProof
		}
		var fields record
		check(json.Unmarshal(line, &proven))
		check(json.Unmarshal([]byte(proven.Record), &fields))
		check(tlog.CheckRecord(proven.Proof, tree.N, tree.Hash, fields.Seq, tlog.RecordHash([]byte(proven.Record))))
	}
	fmt.Printf("%d proofs\n", len(all)-1)
}

func main() {
	key := strings.TrimSpace(string(must(os.ReadFile(os.Args[2]))))
	if os.Args[1] == "log" {
		checkLog(key, os.Args[3])
	} else {
		checkBundle(key, os.Args[3])
	}
}
