package table

import (
	"bytes"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
)

// sum is the change to one row of sums.
type sum struct {
	Row
	lostContribution bool
	// mustExist says that the table had a row for the key before the transaction.
	mustExist bool
}

func (s sum) isChanged() bool {
	return slices.ContainsFunc(s.amounts, func(amount int64) bool { return amount != 0 })
}

func (c *Changes) replaceSums(before, after []Row) {
	if slices.EqualFunc(before, after, Row.Equal) {
		return
	}
	for _, row := range before {
		mustExist := c.table.impliesNonzeroSum(row)
		for i, amount := range row.amounts {
			if amount == math.MinInt64 { // its opposite needs 65 bits
				carry := make([]int64, len(row.amounts))
				amount, carry[i] = amount+1, 1
				c.addSum(Row{cells: row.cells, amounts: carry})
			}
			row.amounts[i] = -amount
		}
		s := c.addSum(row)
		s.lostContribution, s.mustExist = true, s.mustExist || mustExist
	}
	for _, row := range after {
		c.addSum(row)
	}
}

// impliesNonzeroSum reports whether row adds to a column in which no contribution is known that could cancel it.
func (t *Table) impliesNonzeroSum(row Row) bool {
	for n, amount := range row.amounts {
		if amount > 0 && !t.hasNegativeAmount[n].Load() {
			return true
		}
	}
	return false
}

// addSum starts a further part for the key when its total would pass 64 bits.
func (c *Changes) addSum(row Row) *sum {
	if i, found := c.sumByKey[string(c.encodeKey(row))]; found && !wouldOverflow(c.sums[i].amounts, row.amounts) {
		for n, amount := range row.amounts {
			c.sums[i].amounts[n] += amount
		}
		return &c.sums[i]
	}
	if c.sumByKey == nil {
		c.sumByKey = map[string]int{}
	}
	c.sumByKey[string(c.key)] = len(c.sums)
	for _, i := range c.table.keys {
		row.cells[i] = bytes.Clone(row.cells[i]) // or it would keep the buffer that it shares with rows long written
	}
	c.sums = append(c.sums, sum{Row: row})
	return &c.sums[len(c.sums)-1]
}

func wouldOverflow(totals, amounts []int64) bool {
	for i, amount := range amounts {
		if (totals[i]+amount > totals[i]) != (amount > 0) {
			return true
		}
	}
	return false
}

// QueueSums adds the changes to sums, then deletes the rows that they left at zero. Call it once, just before the
// commit, since every writer needs these locks.
func QueueSums(batch *pgx.Batch, tables []*Changes) {
	for _, c := range tables {
		var expected []Row
		for _, s := range c.sums {
			if s.mustExist && s.isChanged() {
				expected = append(expected, s.Row)
			}
		}
		c.queueStatement(batch, c.table.requireSumsSQL, missingSum, expected)
	}
	for _, c := range tables {
		changed, deltas, reduced := c.listDeltas()
		c.queueStatement(batch, c.table.insertSQL, nil, changed, deltas...)
		c.queueStatement(batch, c.table.deleteSQL, nil, reduced)
	}
}

// listDeltas returns the keys whose sums change, an array of the changes for each summed column, and the keys that lost
// a contribution.
func (c *Changes) listDeltas() (changed []Row, deltas []any, reduced []Row) {
	for _, s := range c.sums {
		if s.isChanged() {
			changed = append(changed, s.Row)
			if s.lostContribution {
				reduced = append(reduced, s.Row)
			}
		}
	}
	deltas = make([]any, len(c.table.values))
	for n := range deltas {
		column := make([]int64, len(changed))
		for i, row := range changed {
			column[i] = row.amounts[n]
		}
		deltas[n] = column
	}
	return changed, deltas, reduced
}
